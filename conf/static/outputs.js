// Output is printed for 100 columns. Where the page has fewer, its sentences wrap, and its tables
// are laid out again, as narrow as they will go. Any table that is still too wide, printed or not,
// gets a block for each row.
"use strict";

(() => {
  const RULE = /^─+(  ─+)+$/; // kb.table's, whose runs are its columns

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  /** A line's cells, or null if it does not keep to the columns. A remark runs on to the end. */
  function cells(line, columns) {
    const found = [];
    for (const [start, end] of columns) {
      if (start >= line.length) break;
      const runsOn = line.slice(end, end + 2).trim();
      if (runsOn && !found.length) return null;
      found.push(line.slice(start, runsOn ? undefined : end).trim());
      if (runsOn) break;
    }
    return found.length > 1 ? found : null;
  }

  function table(head, body, count) {
    const headings = Array.from({ length: count }, (_, i) =>
      head.map((row) => row[i] ?? "").join(" ").trim());
    const row = (texts) => element("tr", "", ...texts.map((text, i) => {
      const cell = element("td", "", ...text.split(/(?<=_)/).flatMap((part, n) =>
        n ? [element("wbr", ""), part] : part));
      if (i === texts.length - 1) cell.colSpan = count - i;
      return cell;
    }));
    const top = element("tr", "", ...headings.map((text) => element("th", "", text)));
    return element("table", "", element("thead", "", top), element("tbody", "", ...body.map(row)));
  }

  /** What wraps is indented past the line's own indent, and past the margin of a listing. */
  function wrapping(line) {
    const made = element("div", "line", line || " ");
    const [indent] = line.match(/^([\s\d,]*│)?\s*/);
    made.style.setProperty("--hang", `${Math.min(indent.length + 2, 21)}ch`);
    return made;
  }

  /** Joins each sentence that was wrapped when it was printed, or it would be wrapped twice. */
  function rejoined(lines) {
    const isWords = (line) => !/\S  |│|\/\/ |[;{)]$/.test(line);
    const ends = (line) => /[.:?]$/.test(line);
    const made = [];
    for (const line of lines.toReversed()) {
      const runsOn = line.length > 57 && !ends(line) && ends(made[0] ?? "");
      if (runsOn && isWords(line) && isWords(made[0])) made[0] = `${line} ${made[0].trimStart()}`;
      else made.unshift(line);
    }
    return made;
  }

  /** The output as tables and single lines. */
  function pieces(text) {
    const lines = text.trimEnd().split("\n");
    const made = [];
    let done = 0;
    const linesUpTo = (end) => made.push(...rejoined(lines.slice(done, end)).map(wrapping));
    lines.forEach((rule, at) => {
      if (!RULE.test(rule) || at < done) return;
      const columns = [...rule.matchAll(/─+/g)].map((run) => [run.index, run.index + run[0].length]);
      const rows = lines.map((line) => cells(line, columns));
      const isHeading = (i) => rows[i] && lines[i].length <= rule.length
        && (i === at - 1 || !rows[i][0]);
      let [first, end] = [at, at + 1];
      while (first > done && isHeading(first - 1)) first--;
      while (rows[end] && !RULE.test(lines[end + 1]) &&
             !(RULE.test(lines[end + 2]) && !rows[end][0])) end++;
      linesUpTo(first);
      made.push(table(rows.slice(first, at), rows.slice(at + 1, end), columns.length));
      done = end;
    });
    linesUpTo(lines.length);
    return made;
  }

  function stackIfWide(table, frame) {
    const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.heading = cell.textContent.trim() && (headings[cell.cellIndex] ?? "");
    }
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > frame.clientWidth + 1);
  }

  function fit(frame) {
    if (frame.matches(".table-wrapper")) return stackIfWide(frame.querySelector("table"), frame);
    const printed = frame.querySelector("pre");
    frame.querySelector(".refitted")?.remove();
    frame.classList.add("as-printed");
    const fits = printed.scrollWidth <= printed.clientWidth;
    frame.classList.toggle("as-printed", fits);
    if (fits) return;
    const refitted = element("div", "refitted", ...pieces(printed.textContent));
    frame.append(refitted);
    for (const each of refitted.querySelectorAll("table")) stackIfWide(each, refitted);
  }

  // This also catches an output that is unfolded, and a phone that is turned.
  const widths = new WeakMap();
  const observer = new ResizeObserver((entries) => {
    for (const { target, contentRect: { width } } of entries) {
      if (widths.get(target) !== width) requestAnimationFrame(() => fit(target));
      widths.set(target, width);
    }
  });
  const FRAMES = ":is(.lesson-output, .cell_output) .highlight, article .table-wrapper";
  for (const frame of document.querySelectorAll(FRAMES)) observer.observe(frame);
})();

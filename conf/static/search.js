// Ranks a search by the index of extensions/search.py. Sphinx still shows the results, and its own
// search, which also matches parts of words, is used when this one finds nothing.
"use strict";

(() => {
  if (typeof searchRanks === "undefined") return; // Only the search page loads it.
  const { targets, names, words } = searchRanks;
  const stemmer = new Stemmer();
  const plain = (text) =>
    text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "").replace(/(?<=...)is(?=ation|e[drs]?$|ing$)/g, "iz");
  const key = (text) => (/^(__|%%|--)/.test(text) ? "_" : "") + stemmer.stemWord(plain(text));
  const pageCount = new Set(targets.map(([page]) => page)).size;

  /** The [target, score] pairs that a table has for a key. */
  function lookUp(table, word) {
    const flat = Object.hasOwn(table, word) ? table[word] : [];
    return Array.from({ length: flat.length / 2 }, (_, i) => flat.slice(2 * i, 2 * i + 2));
  }

  /** The pages that have every one of these words. The rarer a word is, the more it counts. */
  function withAll(keys) {
    const lists = keys.map((word) => lookUp(words, word)).sort((a, b) => a.length - b.length);
    const rarities = lists.map((list) => Math.log(1 + pageCount / list.length));
    const total = rarities.reduce((sum, rarity) => sum + rarity, 0);
    const byPage = lists.map((list) => new Map(list.map(([at, score]) => [targets[at][0], score])));
    return (lists[0] ?? [])
      .map(([target]) => [target, byPage.map((scores) => scores.get(targets[target][0]))])
      .filter(([, scores]) => scores.every(Boolean))
      .map(([target, scores]) =>
        [target, scores.reduce((sum, score, i) => sum + (score * rarities[i]) / total, 0)]);
  }

  function ranked(text) {
    // threadIdx.x is taught as threadIdx, and <<<...>>> has no letters to look up.
    const query = text.trim().replace(/\.[xyz]\b/g, "").replace(/.*(<<<|>>>).*/, "launch syntax");
    const typed = query.match(/(?:%%)?[\p{L}\p{N}_]+(?:(?:\.|::)[\p{L}\p{N}_]+)*/gu) ?? [];
    const telling = typed.filter((word) => !stopwords.has(word.toLowerCase()));
    // "What is a warp?" is a title or else it is "warp".
    const whole = key(Object.hasOwn(names, key(query)) ? query : telling.join(""));
    const used = [...lookUp(words, whole), ...withAll(telling.map(key))];
    // Lessons call the runtime through CuPy, so cudaGraphLaunch is taught as a graph's launch.
    // A name that the book never uses is also found, for less, by its first words.
    if (/^[a-z]+([A-Z][a-z]+){2,}\W*$/.test(query) || (query.startsWith("__") && !used.length)) {
      const parts = query.replace(/^(cuda(Get|Set)?|__)/, "").split(/_(?=[a-z])|(?=[A-Z])/).map(key);
      const fewest = used.length ? parts.length : 1;
      for (let n = parts.length; n >= fewest; n--) {
        const share = n / parts.length / 3;
        used.push(...withAll(parts.slice(0, n)).map(([target, score]) => [target, score * share]));
      }
    }

    // The pages may know a term only by its first name in the glossary, as with GQA or 线程束.
    const isRare = lookUp(words, whole).length < 4;
    for (const [target] of isRare ? lookUp(names, whole) : []) {
      const [, term] = targets[target][1].match(/^Glossary: ([^,]+)/) ?? [];
      if (term) used.push(...lookUp(words, key(term)));
    }

    // A page is listed once, where it scored best, but each definition has a line of its own.
    const lines = new Map();
    for (const found of [lookUp(names, whole), used]) {
      const seen = new Set();
      for (const [target, score] of found.sort((a, b) => b[1] - a[1])) {
        const [page, , , description] = targets[target];
        const line = description ? target : page;
        if (!lines.has(line)) lines.set(line, { target, score: 0 });
        if (!seen.has(line)) lines.get(line).score += score;
        seen.add(line);
      }
    }
    const defining = new Set([...lines.keys()].map((line) => targets[line]?.[0]));
    return [...lines].filter(([line]) => !defining.has(line)).map(([, { target, score }]) => {
      const [page, title, anchor, description] = targets[target];
      const rank = score + (title.includes(query) ? 0.5 : 0); // kb.kernel comes before kb.Kernel.
      return [page, title, anchor && `#${anchor}`, description || null, rank, page, "text"];
    });
  }

  // A result's excerpt comes from its prose if it can, and never from the page's furniture.
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const part = page.getElementById(anchor.slice(1)) ?? page.querySelector("article");
    const take = (selector) =>
      [...part.querySelectorAll(selector)].map((each) => (each.remove(), each.textContent));
    take("h1, .headerlink, .lesson-panel, .no-search, script, style");
    const code = take(".kernel, .highlight");
    return [part.textContent, ...code].join(" ");
  };

  const sphinxSearch = Search._performSearch;
  Search._performSearch = (query, ...rest) => {
    const results = ranked(query).sort((a, b) => a[4] - b[4]); // Sphinx takes them from the end.
    return results.length ? results : sphinxSearch(query, ...rest);
  };
})();

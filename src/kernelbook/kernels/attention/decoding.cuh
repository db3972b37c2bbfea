// What the decoding kernels share: which keys a block takes, where they lie, and where its results
// go. The queries of all the heads that share a key head are that key head's `rows`.
#pragma once
#include "partial.cuh"
#include "split.cuh"

// The cache is pages x key_heads x page_size x size. With no page table, page s is sequence s.
struct Decoding {
  const Element *q, *k, *v;
  Element* out;
  float* logsumexp;        // may be null
  float2 *stats, *accs;    // the splits' partial results: a max and a sum, and pairs of columns
  const int* page_table;   // sequences x table_width, or null
  const Split* plan;       // with a page table, each split
  const int* first_split;  // and where each sequence's splits start
  int key_heads, rows, queries, size, pages, page_size, table_width, causal;
  int splits;  // of each sequence, if there is no plan

  // Of the scores, for weights that are powers of two.
  __device__ float scale() const { return rsqrtf(size) * (float)M_LOG2E; }

  // Rows are numbered through all the key heads of a sequence, or of a split.
  __device__ size_t row_number(int outer, int row) const {
    return (size_t)outer * key_heads * rows + row;
  }

  // A query that saw no key gives zeros.
  __device__ void write_output(size_t row, int pair, Partial all) const {
    const float share = inverse(all.sum);
    Element* to = out + row * size + 2 * pair;
    to[0] = all.acc.x * share, to[1] = all.acc.y * share;
    if (logsumexp && pair == 0)
      logsumexp[row] = (all.max * scale() + __log2f(all.sum)) * (float)M_LN2;
  }
};

// One block's work: up to Height rows of one key head, against one split of one sequence's keys.
// Tiles of keys are dealt out to the splits in turn, so that they read memory close together.
template <int Height, int Tile>
struct Task {
  static constexpr int NOWHERE = -1;
  const Decoding& d;
  Split split;
  int number, head, top, rows, begin, stride;
  bool bad;  // this thread has met a length or a page that the cache does not have

  __device__ __forceinline__ Task(const Decoding& d) : d(d) {
    const unsigned row_tiles = (d.rows + Height - 1) / Height;
    top = blockIdx.x % row_tiles * Height, rows = min(Height, d.rows - top);
    head = blockIdx.x / row_tiles % d.key_heads, number = blockIdx.x / row_tiles / d.key_heads;
    split = d.plan ? d.plan[number]
                   : Split{number / d.splits, number % d.splits, d.splits, d.page_size};
    begin = split.index * Tile, stride = split.count * Tile;
    bad = split.length < 0;
  }

  __device__ const Element* query(int row) const {
    return d.q + d.row_number(split.sequence, head * d.rows + top + row) * d.size;
  }

  // The first key that this row may not see. The last query sees them all.
  __device__ int limit(int row) const {
    return d.causal ? split.length - d.queries + 1 + (top + row) % d.queries : split.length;
  }

  __device__ int page_of(int key) const {
    if (!d.page_table || key >= split.length) return split.sequence;
    return d.page_table[(size_t)split.sequence * d.table_width + (unsigned)key / d.page_size];
  }

  // Which of the cache's vectors a key is, given its page. Its value has the same place.
  __device__ int place_of(int key, int page) {
    if (key >= split.length) return NOWHERE;
    if ((unsigned)page >= d.pages) return bad = true, NOWHERE;
    if (d.page_table) key = (unsigned)key % d.page_size;
    return (page * d.key_heads + head) * d.page_size + key;
  }

  // A sequence that is not split is finished. Otherwise merge_splits has the last word.
  __device__ void store(int row, int pair, Partial part) const {
    if (bad) part.sum = NAN;
    row += head * d.rows + top;
    if (split.count == 1) return d.write_output(d.row_number(split.sequence, row), pair, part);
    if (pair == 0) d.stats[d.row_number(number, row)] = {part.max, part.sum};
    d.accs[d.row_number(number, row) * (d.size / 2) + pair] = part.acc;
  }
};

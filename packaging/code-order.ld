/* The kernel maps 64 KiB around each page of code that runs, and a round runs a third of the code.
   So what a healthy node never runs is kept apart, and stays on disk. The first pattern that fits
   wins. A stale one only costs memory, which `scripts/test cost` measures. */
SECTIONS {
  .text : {
    /* Equal functions are merged under one of their names, so these run whatever they are called. */
    *(.text.*drop_in_place* .text.*raw_vec* .text.*begin_short_backtrace*)
    /* Sorting long lists. */
    *(.text.*sort*5drift* .text.*sort*quicksort* .text.*sort*merge* .text.*sort*_stable* .text.*sort*5pivot* .text.*heapsort*)
    /* Panics, errors in YAML, credential plugins and `exec`. */
    *(.text.*backtrace* .text.*addr2line* .text.*5gimli* .text.*annotate_snippets*)
    *(.text.*regex* .text.*aho_corasick* .text.*jsonpath* .text.*pest* .text.*tungstenite*)
    /* The other commands, and reading a snapshot. */
    *(.text.*node53*fleet* .text.*node53*preview* .text.*node53*why* .text.*commands7history* .text.*fmt..Debug*)
    *(.text.*node53_facts*facts*Deserialize* .text.*node53_diagnose*Deserialize*)
    /* The daemon's own. */
    *(.text.*axum* .text.*prometheus* .text.*node536daemon* .text.*node53*incidents* .text.*publish4node* .text.*publish4http*)
    *(.text.*serde_core3ser* .text.*serde_core..ser..* .text.*hyper6server* .text.*hyper..server*)
    *(.text.*) *(.text)
  }
} INSERT AFTER .eh_frame;

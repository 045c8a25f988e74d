"""The largest tree that is accepted. Real taxonomies stay far below these figures."""

MAX_LEAVES = 1_000_000
MAX_NODES = 4_000_000
MAX_DEPTH = 64
MAX_FILE_BYTES = 2**30

from pathlib import Path

import jax
import numpy as np

from gainjax.compilation_cache import evict_corrupt_entries


def compile_new_function():
    def add_seventeen(x):
        return x + 17

    return jax.jit(add_seventeen)(np.int32(1))


def test_truncated_entry_is_rewritten_without_warning(recwarn):
    directory = Path(jax.config.jax_compilation_cache_dir)
    compile_new_function()
    (entry,) = directory.glob("jit_add_seventeen-*")
    entry.write_bytes(entry.read_bytes()[:100])
    with evict_corrupt_entries(directory):
        assert compile_new_function() == 18
    assert entry.stat().st_size > 100
    assert not recwarn.list

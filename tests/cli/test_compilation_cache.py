"""The commands' settings for JAX's persistent compilation cache."""

import os
from types import SimpleNamespace

import pytest

from jaxgraph.cli import compilation_cache

pytestmark = pytest.mark.core

DIRECTORY, MAX_SIZE = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
MIN_SECONDS = "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def run_command(run_cli, monkeypatch, tmp_path):
    """Return a function that starts a command with JAX's `options`, and returns its updates."""

    def run_with_options(**options):
        updates, defaults = {}, {DIRECTORY: None, "jax_enable_compilation_cache": True}
        config = SimpleNamespace(**defaults | options, update=updates.__setitem__)
        monkeypatch.setattr(compilation_cache, "jax", SimpleNamespace(config=config))
        assert run_cli("check --help") == 0
        return updates

    for option in DIRECTORY, MAX_SIZE, MIN_SECONDS:
        monkeypatch.delenv(option.upper(), raising=False)
    monkeypatch.setattr(compilation_cache, "user_cache_path", lambda x, **_: tmp_path / "cache" / x)
    return run_with_options


def test_the_default_is_a_bounded_private_directory_for_all_programs(run_command, tmp_path):
    directory = tmp_path / "cache/jaxgraph"
    assert run_command() == {DIRECTORY: str(directory), MAX_SIZE: 2**28, MIN_SECONDS: 0}
    assert os.name == "nt" or directory.stat().st_mode & 0o777 == 0o700


def test_the_users_settings_take_precedence(run_command, monkeypatch, tmp_path):
    assert run_command(jax_compilation_cache_dir="elsewhere") == {MIN_SECONDS: 0}
    monkeypatch.setenv(MIN_SECONDS.upper(), "5")
    assert not run_command(jax_enable_compilation_cache=False)
    assert not any(tmp_path.iterdir())
    monkeypatch.setenv(MAX_SIZE.upper(), "1000")
    assert list(run_command()) == [DIRECTORY]
    monkeypatch.setenv(DIRECTORY.upper(), "")
    assert not run_command()


def test_an_unwritable_directory_is_not_used(run_command, tmp_path):
    (tmp_path / "cache").touch()
    assert run_command() == {MIN_SECONDS: 0}

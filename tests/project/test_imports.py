import subprocess
import sys


def test_import_does_not_load_lazy_dependencies():
    script = "import sys, jaxgraph; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"xarray", "pandas", "matplotlib", "networkx", "typer", "llvmlite"} & set(modules)

"""`python -m hullwatch`, which is how `torchrun -m hullwatch train` starts its processes."""

from hullwatch.cli import run

if __name__ == "__main__":
    run()

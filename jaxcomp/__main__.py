"""`python -m jaxcomp` is the `jaxcomp` command."""

from jaxcomp._cli import main

if __name__ == "__main__":
    main(prog_name="jaxcomp")

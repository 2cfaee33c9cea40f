import sys

from bench import use_one_thread

if __name__ == "__main__":
    use_one_thread()

    from bench.cli import main

    sys.exit(main())

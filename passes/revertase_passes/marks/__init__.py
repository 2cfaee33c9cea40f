"""How a front end marks checkpointed and parallel loops, and the runtimes that it provides."""

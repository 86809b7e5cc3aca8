"""Compiles an env's own Python to machine code. docs/architecture.md has the idea.

The compiler walks the syntax tree with values that are constant, or have one kind, or one of
several, and writes a function for each signature that a Python function is called with.

- `kinds`, `world`, `values` and `memory` describe types, objects and their layout.
- `code`, `flow` and `machine` write IR: forks, joins, loops, exits and the undo log.
- `statements`, `expressions`, `calls` and their neighbours have Python's semantics, and `library`
  has builtins and NumPy's functions.
- `lanes` and `runtime` are compiled around a step, and `program` repeats the passes.
- `state` reads Python's objects, writes them back and compares them. An array that NumPy owns, and
  a generator's state, stay where they are.
- `compiled` takes exits and comparisons, compiles again, and gives up.
"""

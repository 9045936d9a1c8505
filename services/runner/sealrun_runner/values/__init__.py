"""Stored values, files and tables, and how they and plain JSON reach a step.

- Storage: `store` and `tables`, with `uploads`, `cipher`, `keys`, `layout` and `plain_blobs`.
- Into a step: `tree` checks a request's values and makes `nodes` of them, with `grafting` for nested ones.
  `staging` selects what the code names, `missing` explains a path that leads nowhere, and `reads` serves
  files to code that has no disk.
- Out of a step: `formats`, `rows` and `spreadsheets` turn a result into a file or a table.
- `transformer` runs that selecting and converting, the `transforms`, in a child process if the text is large.
"""

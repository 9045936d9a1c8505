"""The compiler: it turns placeholders and references into variables, and never sees a value.

A placeholder, `{{NAME}}`, names a secret or an input. A reference, `<block.path>`, names a part of an
upstream block's output. A *mark* is text that looks like either; whether it is one depends on where it stands
in the code. A *binding* tells the runner which value to put in which generated variable.

- `servicer`, `pool`, `process` and `worker` get a request to a worker process and back.
- `compile` compiles one request: `marks` finds the marks, `front_ends` picks the language's front end, and
  `unit` collects what that decides.
- `javascript`, `python` and `shell` are the front ends.
- `typos` warns of text that was probably meant as a mark.
"""

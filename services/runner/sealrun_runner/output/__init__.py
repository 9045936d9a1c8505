"""What a step puts out: logs, results, files, displays and errors.

While the step runs, its backend feeds the `collector`, which passes output on to `logs`, `displays` and
`result_lines`. When it has ended, `verdict` says whether it succeeded, `results` chooses its result,
`delivery` hands that over, and `errors` formats what went wrong. All that is stored goes through `writer`.
"""

"""What a step puts out: logs, results, files, displays and errors."""

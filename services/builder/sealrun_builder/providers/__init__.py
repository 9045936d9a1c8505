"""Images for the remote backends: E2B templates and Daytona images, from the same recipes."""

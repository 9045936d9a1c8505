"""The interpreters of a stateful session, which run one step after another and keep what each defines."""

NOTEBOOK_PACKAGES = "/opt/sealrun/notebook"  # IPython and what it needs, which the runner mounts.

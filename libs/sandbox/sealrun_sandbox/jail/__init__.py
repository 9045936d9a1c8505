"""The outer wall: bubblewrap, seccomp and cgroups, for steps and for installers."""

"""The inside of the local jail: a zygote process, and the single-use jails that it forks."""

"""The client's workings. Its public names are those that `sealrun` exports."""

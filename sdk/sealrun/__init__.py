"""The sealrun client and the generated stubs."""

"""How runners find each other and pass calls on."""

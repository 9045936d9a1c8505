"""The jail, images and the providers' clients, which the runner and the builder share."""

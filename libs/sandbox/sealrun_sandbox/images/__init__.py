"""Images: their layout in a jail, and their layers in the blob store and on local disk."""

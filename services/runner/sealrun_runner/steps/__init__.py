"""A step's stages: compile it, bind its values, find its image and run it."""

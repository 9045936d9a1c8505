"""The stages of a step, which `Pipeline` calls in this order: parse, compile, place, bind, run."""

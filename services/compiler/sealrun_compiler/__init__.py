"""The compiler: placeholders and references become variables. It never sees a value."""

-- The W3C context of the call that queued a build, whose trace the build continues.
ALTER TABLE builds ADD COLUMN traceparent text;

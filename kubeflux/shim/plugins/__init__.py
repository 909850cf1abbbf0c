"""The built-in plugins. One with `per_shape` has its PreFilter called for one pod of each shape."""

"""The debugger behind `edgewise dev`. It has no public names."""

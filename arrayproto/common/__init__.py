"""What every layer uses: errors, limits, settings, hooks, devices and trees."""

"""What every layer uses: errors, limits, settings, hooks, devices and trees."""

VERSION = "0.1.0"

"""These modules turn telemetry into a plan: thresholds, steering, guards and scaling advice."""

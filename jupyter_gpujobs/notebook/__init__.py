"""The magics, `launch_widget` and the dashboard."""

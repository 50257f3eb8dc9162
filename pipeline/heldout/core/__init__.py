"""Settings, seeds and text formatting. No module here imports a heavy library."""

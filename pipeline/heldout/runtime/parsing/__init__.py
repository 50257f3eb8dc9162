"""Parsing cells and times, and building lagged inputs. Training and inference share these rules."""

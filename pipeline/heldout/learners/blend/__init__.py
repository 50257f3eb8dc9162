"""`recipe=auto`: a stacking ensemble (blend) of several model types, fitted inside each fold."""

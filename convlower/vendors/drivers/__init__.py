"""Code that runs in a vendor's environment, on Python 3.10 or later. It cannot import convlower there."""

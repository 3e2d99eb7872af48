"""The target as the compiler sees it: what it allows, and what that costs."""

from convlower.device.device import Conv3dForm, Device, Settings

__all__ = ["Conv3dForm", "Device", "Settings"]

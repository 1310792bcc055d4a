"""The Dash pages. They read and change clusters only through the control plane's services."""

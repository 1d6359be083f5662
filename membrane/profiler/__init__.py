"""Where the time goes: on the device by kernel and by line, and on the host in waits and builds."""

"""Events to forecasts. Nothing here touches a file, a socket or a clock."""

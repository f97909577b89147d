"""What a campaign is asked to do, from flags, the settings file or the dashboard."""

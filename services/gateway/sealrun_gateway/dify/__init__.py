"""dify-sandbox's API, with a sealrun token as the key."""

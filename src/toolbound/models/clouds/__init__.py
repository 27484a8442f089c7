"""Amazon Bedrock, Google's Vertex AI and Microsoft Azure: their addresses and their sign-in."""

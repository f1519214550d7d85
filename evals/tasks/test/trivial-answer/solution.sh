echo 'The server uses port 7341.'

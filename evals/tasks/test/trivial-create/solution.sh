printf 'flask\nredis\n' > requirements.txt

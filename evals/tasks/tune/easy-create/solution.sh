cat > palindrome.py <<'EOF'
def is_palindrome(text):
    letters = text.lower().replace(" ", "")
    return letters == letters[::-1]
EOF

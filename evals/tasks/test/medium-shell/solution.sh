date='([0-9]{4})-?([0-9]{2})-?[0-9]{2}'
for file in inbox/*; do
    if [[ $file =~ $date ]]; then
        folder="sorted/${BASH_REMATCH[1]}-${BASH_REMATCH[2]}"
        mkdir -p "$folder"
        mv "$file" "$folder/"
    fi
done

# A real Ollama and a real llama.cpp on free loopback ports, for tests/core/test_real_servers.py.
# `start_servers FOLDER` installs both there and exports the TEST_* variables. `stop_servers` ends them.

server_pids=()

free_port() {
    .venv/bin/python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# serve LOG HEALTH_URL COMMAND...
serve() {
    "${@:3}" </dev/null >"$1" 2>&1 &
    server_pids+=($!)
    for _ in {1..240}; do
        curl --silent --fail --noproxy '*' --max-time 5 --output /dev/null "$2" && return
        kill -0 "$!" 2>/dev/null || break
        sleep 0.5
    done
    echo "No answer from $2. The server's log ends:" >&2
    tail -n 30 "$1" >&2
    return 1
}

start_servers() {
    local folder=$1 model=HuggingFaceTB/SmolLM2-135M-Instruct weights
    local create=(micromamba create --yes --quiet --override-channels --channel conda-forge --prefix)
    # Apart, as each brings its own libggml, and Ollama crashes on llama.cpp's.
    "${create[@]}" "$folder/ollama" 'ollama=0.24.*=cpu*'
    "${create[@]}" "$folder/llama" 'llama.cpp=*=cpu*'
    export TEST_OLLAMA_PROGRAM=$folder/ollama/bin/ollama TEST_OLLAMA_MODELS=$folder/models

    export TEST_OLLAMA_URL=http://127.0.0.1:$(free_port)
    local private=(env HOME="$folder" XDG_STATE_HOME="$folder" OLLAMA_MODELS="$TEST_OLLAMA_MODELS"
        OLLAMA_HOST="$TEST_OLLAMA_URL" OLLAMA_NO_CLOUD=1)
    serve "$folder/ollama.log" "$TEST_OLLAMA_URL/api/version" "${private[@]}" "$TEST_OLLAMA_PROGRAM" serve
    # nanocode fetches and imports the model itself, as it does for a user.
    "${private[@]}" .venv/bin/python nanocode.py --local "$model" -p /help </dev/null >/dev/null
    weights=$("${private[@]}" "$TEST_OLLAMA_PROGRAM" show --modelfile "${model,,}" | sed -n 's/^FROM //p')

    export TEST_LLAMACPP_URL=http://127.0.0.1:$(free_port)
    # One thread, as the tests run beside it. The cap on a reply bounds a model that never stops.
    serve "$folder/llama.log" "$TEST_LLAMACPP_URL/health" "$folder/llama/bin/llama-server" \
        --model "$weights" --host 127.0.0.1 --port "${TEST_LLAMACPP_URL##*:}" \
        --ctx-size 2048 --parallel 1 --threads 1 --n-predict 64 --temp 0
}

stop_servers() {
    ((${#server_pids[@]})) || return 0
    kill "${server_pids[@]}" 2>/dev/null || true
    wait "${server_pids[@]}" 2>/dev/null || true
    server_pids=()
}

# A short prompt for mini-swe-agent on a small model, which copies the stock prompt's example reply.
agent:
  system_template: |
    You do tasks in a Linux shell, in the project's folder. Each reply is exactly one Markdown code block
    that starts with ```bash, and you are then shown its output. When the task is done, give your answer
    in one sentence, followed by:
    ```bash
    echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT
    ```
  instance_template: |
    {{task}}

    Write the shell command that does this, in a ```bash code block.
model:
  format_error_template: |
    Reply with exactly one shell command, in a ```bash code block.

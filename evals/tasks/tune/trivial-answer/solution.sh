echo 'It is at version 4.17.2.'

# CPack makes directories under the packager's umask, and dpkg would give them those modes on every
# machine. This runs on the staged tree.
execute_process(COMMAND chmod -R go=rX "${CPACK_TEMPORARY_DIRECTORY}" COMMAND_ERROR_IS_FATAL ANY)

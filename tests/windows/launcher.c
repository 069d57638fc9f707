/* Makes a subcommand of the zig.exe beside it a program of its own. COMMAND is defined at compile time. */
#include <stdio.h>
#include <windows.h>

int main(void)
{
    static wchar_t directory[MAX_PATH], command[32768];
    GetModuleFileNameW(NULL, directory, MAX_PATH);
    *wcsrchr(directory, L'\\') = 0;
    const wchar_t *line = GetCommandLineW();
    const wchar_t *arguments = *line == L'"' ? wcschr(line + 1, L'"') + 1 : line + wcscspn(line, L" ");
    _snwprintf(command, 32767, L"\"%ls\\zig.exe\" %hs%ls", directory, COMMAND, arguments);

    STARTUPINFOW startup = {sizeof startup};
    PROCESS_INFORMATION process;
    DWORD exit_code = 127;
    if (CreateProcessW(NULL, command, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &process)) {
        WaitForSingleObject(process.hProcess, INFINITE);
        GetExitCodeProcess(process.hProcess, &exit_code);
    }
    return exit_code;
}
